from pathlib import Path

import duckdb
import pytest

from tests.support.queries import SHOP, put


@pytest.fixture(autouse=True)
def folders(in_empty_folder):
    Path("in").mkdir()
    Path("out").mkdir()
    put(1)


@pytest.fixture
def shop(load):
    return lambda body, setup="": load(SHOP.format(body=body, setup=setup))


@pytest.fixture
def catalog():
    with duckdb.connect("out/D1.bin") as db:
        db.execute("""
            create view plain as from 'in/d1.csv';
            create view "In a List" as from read_csv(['in/d1.csv'], header = true);
            create view matched as from 'in/d*.csv';
            create schema deep;
            create view deep.nested as from main.plain;
            create macro newest() as (select max(n) from plain);
            create macro listed() as table from read_csv('in/d1.csv');
            create macro taken(file) as table from read_csv(file);
            create view unused as from 'in/d1.csv';
            create table stored as select 1;
        """)
