from array import array

import pytest

from benchmarks import chaos
from benchmarks.chaos_app import Unique, accounts, charges, db, orders, tallies


def test_the_ledger_balances_after_every_kind_of_fault():
    plan = chaos.Plan(jobs=2000, rounds=1, lease=1, dispatchers=1)
    ledger = chaos.run("redis", plan)  # with the outbox, and the orders in SQLite
    assert ledger.committed >= plan.jobs and ledger.faults == len(chaos.FAULTS)
    assert not any(ledger.violations.values()), ledger


@pytest.mark.stores("sqlite")
def test_the_audit_finds_each_kind_of_violation(store, tmp_path):
    (runs := tmp_path / "runs").write_bytes(array("q", [2, 3, 3, 4]))
    with chaos.app_on(store):
        db.session.execute(orders.insert().values([(1, False), (2, True), (3, True)]))
        db.session.execute(charges.insert().values([(3,), (3,)]))
        db.session.execute(accounts.insert().values([(1, 0), (2, 1), (3, 2)]))
        db.session.execute(tallies.insert().values([(1, "paid", 0), (2, "paid", 1), (3, "x", 2)]))
        Unique(1).dispatch()
        db.session.commit()
        committed, redelivered, violations = chaos.audit(runs)

    assert (committed, redelivered) == (3, 1)
    assert violations.pop("outbox entries left") == 0
    assert set(violations.values()) == {1}
