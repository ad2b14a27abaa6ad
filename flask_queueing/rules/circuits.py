"""The circuit breakers behind `ThrottlesExceptions`. A circuit with no failures has no record."""

from msgspec import Struct

from ..drivers.base import Transaction
from .wait_lists import pass_turn_on, records_of_turn


class Circuit(Struct):
    """The failures in a row. Once they reach the limit, the circuit is open and jobs wait."""

    failures: int = 0
    open_until: float = 0


def try_to_pass(
    tx: Transaction, key: str, limit: int, cooldown: float, wait_list: str, *, waited: bool
) -> float | None:
    """Let a job through, or return how long it has to wait."""
    if waited:
        tx.load([key, *records_of_turn(wait_list)])
    circuit = tx.get(key, Circuit) or Circuit()
    if circuit.failures < limit:
        if waited:
            pass_turn_on(tx, wait_list)
        return None
    if circuit.open_until > tx.now:
        return circuit.open_until - tx.now
    # This job goes first, and the circuit stays open behind it.
    _save(tx, key, circuit, cooldown)
    tx.wake(wait_list, 1)  # If this job never reports back, the next one is there to try.
    return None


def count_failure(tx: Transaction, key: str, cooldown: float) -> None:
    circuit = tx.get(key, Circuit) or Circuit()
    circuit.failures += 1
    _save(tx, key, circuit, cooldown)


def close(tx: Transaction, key: str, wait_list: str) -> None:
    tx.load([key, *records_of_turn(wait_list)])
    if tx.get(key, Circuit):
        tx.delete(key)
        pass_turn_on(tx, wait_list)


def _save(tx: Transaction, key: str, circuit: Circuit, cooldown: float) -> None:
    circuit.open_until = tx.now + cooldown
    tx.put(key, circuit, max(10 * cooldown, 3600))
