"""What a fit decided, and what each iteration took."""

from __future__ import annotations

from typing import Any


class Record(dict[str, Any]):
    """A dict of JSON values whose keys also read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no {name!r} here: there are {', '.join(self)}") from None


class Plan(Record):
    """The device, the kernel configuration and what each "auto" became. It prints as an explanation."""

    def __str__(self) -> str:
        settings = ("solver", "schedule", "learning_rate", "precision", "confidence", "alpha")
        lines = {
            "device": f"{self.device} ({self.hardware})",
            "data": f"{self.user_count:,} users × {self.item_count:,} items, {self.entry_count:,} entries"
            + (f" after merging {self.merged:,} repeats" if self.merged else ""),
            "placement": self.placement,
            "memory": self.get("memory"),
            "settings": ", ".join(f"{name} {_short(self[name])}" for name in settings if name in self),
            "penalty": self.penalty,
            "config": f"{self.config_source} ({self.config_reason})",
            "set-up": f"{self.setup_seconds:.3f} s, and {self.compile_seconds:.3f} s to compile or load",
        }
        return "\n".join(f"{name:<10} {text}" for name, text in lines.items() if text is not None)

    __repr__ = __str__


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
