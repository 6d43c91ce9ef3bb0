"""How steps say how far they are. The command line draws bars from it, and Airflow writes log lines."""


class Progress:
    """Shows nothing. Subclasses may be called from several threads."""

    def expect(self, step: str, total: int) -> None:
        """`step` has `total` items ahead of it."""

    def advance(self, step: str, count: int = 1) -> None:
        """`step` has finished `count` more."""
