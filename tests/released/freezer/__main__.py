"""Has a release fill a store of each kind, and its shop, and writes them out as text."""

import argparse
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from tests.released.freezer.dump import dump
from tests.released.release import Release
from tests.support import SERVERS, STORES, fresh_store


def main():
    parser = argparse.ArgumentParser(prog="scripts/freeze-release", description=__doc__)
    parser.add_argument("commit", help="the release")
    parser.add_argument("target", type=Path, help="a new folder, such as tests/released/format_2")
    options = parser.parse_args()
    if options.target.exists():
        parser.error(f"{options.target} exists, and a frozen store is never replaced.")
    with tempfile.TemporaryDirectory() as folder:
        freeze_all(Release(options.commit, Path(folder).resolve()), options.target)


def freeze_all(release, target):
    # This process dispatches the jobs, so it has to import the released code too.
    sys.path.insert(0, str(release.folder))
    import flask_queueing
    import sample_app
    from tests.released.freezer.fill_shop import fill_shop
    from tests.released.freezer.fill_store import fill_store

    for package in flask_queueing, sample_app:
        assert Path(package.__file__).is_relative_to(release.folder), package

    for name in STORES:
        freeze(release, name, fill_store, target / name)
    freeze(release, "sqlite", fill_shop, target / "shop")


def freeze(release, kind, fill, target):
    with (
        tempfile.TemporaryDirectory() as folder,
        SERVERS.get(kind, nullcontext)() as server,
        fresh_store(kind, Path(folder), server) as store,
    ):
        ids = fill(release, store, Path(folder))
        dump(store, target, commit=release.commit, ids=ids)
    print(f"Wrote {target}.")


if __name__ == "__main__":
    main()
