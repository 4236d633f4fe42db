"""An Airflow 3 DAG that converts a growing dataset every night, reusing the shards of the last good night."""

import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

# Paths reach the shell as variables, so that no name is ever read as a command.
PATHS = {
    "SOURCE": "{{ params.source }}",
    "TODAY": "{{ params.folder }}/{{ dag_run.run_after | ds }}",
    "FOLDER": "{{ params.folder }}",
}

with DAG(
    "shardwright_nightly",
    schedule="30 2 * * *",
    start_date=datetime.datetime(2026, 1, 1),
    catchup=False,
    max_active_runs=1,
    params={"source": "s3://photos/coco", "folder": "s3://photos/shards"},
    default_args={"retries": 2, "env": PATHS, "append_env": True},  # a retry keeps the shards that are done
):
    convert = BashOperator(
        task_id="convert",
        bash_command='shardwright convert "$SOURCE" "$TODAY" --reuse "$FOLDER" --overwrite --preset captions --json',
    )
    convert >> BashOperator(task_id="verify", bash_command='shardwright verify "$TODAY"')
