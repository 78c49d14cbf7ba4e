"""What raters are asked."""

from typing import NamedTuple

from fbp_jax.data.ratings.scales import MOST_POINTS


class Ballot(NamedTuple):
    question: str
    low: int
    high: int

    @property
    def scale(self) -> str:
        """As `--scale` takes it."""
        return f"{self.low}..{self.high}"

    @property
    def points(self) -> range:
        return range(self.low, self.high + 1)

    @property
    def is_slider(self) -> bool:
        return self.high - self.low >= MOST_POINTS

    @property
    def keys(self) -> dict[int, str]:
        """The digit that casts each rating, with 0 for 10. Empty if the digits do not go round."""
        fits = self.low >= 0 and self.high <= 10 and self.high - self.low < 10
        return {point: str(point % 10) for point in self.points} if fits else {}
