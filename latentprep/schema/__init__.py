"""The types that every layer shares: samples, columns, errors, and how progress and time are reported."""
