"""A nightly ETL: find the day's partitions, clean each as a DataFrame, and total them by tenant.

No tenant has more than two partitions in work at once, a bad partition is reported and left out, and a partition
that hasn't changed is never parsed again. `python examples/nightly_etl.py` makes sample data and runs it. It needs
pandas.
"""

import os
import tempfile
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

import headrace as hr

app = hr.App("etl")


@dataclass(frozen=True)
class Partition:
    tenant: str
    path: Path


@dataclass(frozen=True)
class Report:
    totals: dict[str, int]
    rejected: list[str]


@app.action
def discover(lake: Path, day: date) -> list[Partition]:
    paths = sorted(lake.glob(f"*/{day}/*.csv"))
    return [Partition(path.parts[-3], path) for path in paths]


@app.action(cache=True, limit=hr.Limit("tenant", concurrency=2, key=lambda partition: partition.tenant))
def clean(partition: Partition) -> pd.DataFrame:
    sales = pd.read_csv(partition.path, dtype={"order": "string", "cents": "int64"})
    return sales.drop_duplicates("order").assign(tenant=partition.tenant)


@app.action
def load(cleaned: list[pd.DataFrame | Partition]) -> Report:
    frames = [each for each in cleaned if isinstance(each, pd.DataFrame)]
    totals = pd.concat(frames).groupby("tenant")["cents"].sum().to_dict() if frames else {}
    return Report(totals, [f"{each.tenant}/{each.path.name}" for each in cleaned if isinstance(each, Partition)])


@app.flow
def nightly(lake: Path, day: date) -> Report:
    def clean_or_reject(partition: Partition) -> pd.DataFrame | Partition:
        return hr.catch(lambda: clean(partition), lambda failure: partition, errors=ValueError)

    return load(hr.each(discover(lake, day), clean_or_reject))


app.schedule(
    "nightly",
    nightly,
    cron="30 2 * * *",
    timezone="Europe/Paris",
    kwargs=lambda tick: {"lake": Path(os.environ.get("LAKE", "lake")), "day": tick.date() - timedelta(days=1)},
)


def write_sample(lake: Path, day: date) -> None:
    files = {"acme/0": "a,100\nb,250\nb,250", "acme/1": "c,50", "zenith/0": "d,700", "zenith/1": "e,twelve"}
    for name, rows in files.items():
        tenant, number = name.split("/")
        (lake / tenant / str(day)).mkdir(parents=True, exist_ok=True)
        (lake / tenant / str(day) / f"{number}.csv").write_text(f"order,cents\n{rows}\n")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as lake,
        app.connect() if "HEADRACE_URL" in os.environ else app.serve() as client,
    ):
        write_sample(Path(lake), date.today())
        print(client.execute(nightly, Path(lake), date.today()))


if __name__ == "__main__":
    main()
