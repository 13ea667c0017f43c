import os
import shutil
import sys
from contextlib import suppress

import polars as pl
import psutil
import pytest


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    """Two executor processes of one core each, with an empty METIER_HOME and no model downloads."""
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        pytest.skip("Spark needs Java 17 or later")
    from pyspark.sql import SparkSession

    directory = tmp_path_factory.mktemp("spark")
    # The jobs are too short to benefit from the optimising JIT compiler or from code generation.
    java = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m"
    settings = {
        "spark.driver.extraJavaOptions": java,
        "spark.executor.extraJavaOptions": java,
        "spark.executorEnv.METIER_HOME": str(directory / "home"),
        "spark.executorEnv.HF_HUB_OFFLINE": "1",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.codegen.wholeStage": False,
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
        "spark.locality.wait": 0,
        "spark.shuffle.io.maxRetries": 0,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        for variable in ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            patch.delenv(variable, raising=False)
        session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="module")
def to_spark(spark):
    """A function that converts a Polars table to a DataFrame of several partitions."""
    return lambda table, partitions=2: spark.createDataFrame(table.to_arrow()).repartition(partitions)


@pytest.fixture(scope="module")
def collect_sorted():
    return lambda frame, by="id": pl.DataFrame(frame.toArrow()).sort(by)


@pytest.fixture
def kill_executor_once(tmp_path):
    """A function for tasks to call. The first call kills the executor that it runs in."""
    marker_path = tmp_path / "killed"

    def kill_executor():
        with suppress(FileExistsError):
            marker_path.touch(exist_ok=False)
            executor = next(parent for parent in psutil.Process().parents() if parent.name() == "java")
            assert any(argument.endswith("ExecutorBackend") for argument in executor.cmdline())
            marker_path.write_text("killed")
            executor.kill()

    yield kill_executor
    assert marker_path.read_text() == "killed"
