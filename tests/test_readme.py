"""The README's DAG, as a reader would paste it."""

import re
from pathlib import Path

from tests.support.dags import load_dag, run_dag

README = Path(__file__).parent.parent / "README.md"


def test_the_dag_turns_cdc_on_and_keeps_a_table_in_postgres(db, make_warehouse, airflow_db, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    file = db.feed_path.with_name("shop.py")
    file.write_text(code.replace("/var/lib/cdc/shop", str(db.feed_path)))
    monkeypatch.setattr("airflow.settings.DAGS_FOLDER", str(file.parent))
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", db.sim.connection_uri(db.name))
    warehouse = make_warehouse("postgres")
    warehouse.register("warehouse")
    db.sql("CREATE TABLE Orders (id int PRIMARY KEY, v varchar(20)); INSERT Orders VALUES (1, 'a'), (2, 'b')")

    assert set(run_dag(load_dag(file)).values()) == {"success"}
    db.change("DELETE Orders WHERE id = 1; UPDATE Orders SET v = 'c'")
    assert set(run_dag(load_dag(file)).values()) == {"success"}
    assert warehouse.rows(table='dbo."Orders"') == [(2, "c")]
