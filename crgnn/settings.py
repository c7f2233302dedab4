"""A recipe, a plan and a read-out as one flat record: in files, and as `Embedder.settings_`."""

from dataclasses import dataclass, fields
from typing import Any, Self

from crgnn.inference.read_out import ReadOut
from crgnn.recipe import Recipe
from crgnn.runtime.plan import Plan


@dataclass(frozen=True)
class Settings(Plan, Recipe):
    """Where the recipe gives a bound, this has the fitted value."""

    own_trust: tuple[float, ...] = (1,)

    @classmethod
    def from_description(cls, saved: dict[str, Any]) -> Self:
        values: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}
        if isinstance(hops := saved["smoothing"], int):  # It stood for z + Â^hops z.
            values["smoothing"] = (1, *[0] * (hops - 1), 1) if hops else (1,)
        return cls(**values)

    def describe_batches(self, workers: int) -> str:
        return self.describe(workers, self.mean)

    def parts(self) -> dict[str, Any]:
        kinds: dict[str, Any] = {"recipe": Recipe, "plan": Plan, "read_out": ReadOut}
        return {
            name: kind(**{field.name: getattr(self, field.name) for field in fields(kind)})
            for name, kind in kinds.items()
        }
