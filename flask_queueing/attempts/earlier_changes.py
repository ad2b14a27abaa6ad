"""Remembering which unflushed changes in a bulk group's session come from jobs that have ended."""

import operator
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import InstanceState


class EarlierChanges:
    """The changed attributes of some models, with the values that they had when they were added.

    They are compared after every job. Parallel lists let `map` do that far faster than a loop.
    """

    def __init__(self) -> None:
        self.models: set[InstanceState[Any]] = set()
        self._originals: list[dict[str, Any]] = []  # for each model: one item for each change
        # For each change: the model's `__dict__`, the attribute's name, and its value.
        self._dicts: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._values: list[object] = []

    def add(self, models: Iterable[InstanceState[Any]]) -> None:
        for model in models:
            self.models.add(model)
            self._originals.append(model.committed_state)
            for name in model.committed_state:
                self._dicts.append(model.dict)
                self._names.append(name)
                self._values.append(model.dict.get(name))

    def are_untouched(self) -> bool:
        """Whether no attribute of these models has been set since."""
        if sum(map(len, self._originals)) != len(self._names):
            return False
        return all(map(operator.is_, self._values_now(), self._values))

    def are_overwritten_by_sql(self) -> bool:
        """After `order.count = Order.count + 1`, the value that an earlier job gave it is lost."""
        return any(isinstance(value, sa.SQLColumnExpression) for value in self._values_now())

    def _values_now(self) -> Iterable[object]:
        return map(dict.get, self._dicts, self._names)
