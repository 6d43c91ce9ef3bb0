"""What a run does. `graph` orders the steps, and `artifacts` lists what they hand to each other."""
