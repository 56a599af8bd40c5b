"""A pipeline's packages and main session reach its workers. Nothing comes from an index."""

import importlib.util
import zipfile

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from beam_sponge import JobError
from beam_sponge.program import find_program
from kit.programs import process_flags


@pytest.fixture
def sponge(service_with_slots):
    return service_with_slots(1)


@pytest.fixture(params=["SpongeRunner", "PortableRunner"])
def pipeline_with(request, sponge, tmp_path):
    if request.param == "SpongeRunner":
        return lambda *flags: sponge.pipeline(*flags, processes=True)
    cache = f"--requirements_cache={tmp_path / 'cache'}"
    return lambda *flags: sponge.stock_pipeline(*process_flags(find_program()), cache, *flags)


def build_wheel(folder, name):
    path = folder / f"{name}-1.0-py3-none-any.whl"
    info = f"{name}-1.0.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", f"NAME = {name!r}\n")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    return path


def assert_only_workers_import(pipeline, name):
    with pipeline as p:
        names = p | beam.Create([name]) | beam.Map(lambda name: __import__(name).NAME)
        assert_that(names, equal_to([name]))
    importlib.invalidate_caches()
    assert importlib.util.find_spec(name) is None


def test_requirements_file(pipeline_with, tmp_path, monkeypatch):
    build_wheel(tmp_path, "required")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    requirements = tmp_path / "requirements.txt"
    requirements.write_text("required==1.0\n")
    assert_only_workers_import(pipeline_with(f"--requirements_file={requirements}"), "required")


def test_extra_package(pipeline_with, tmp_path):
    wheel = build_wheel(tmp_path, "extra")
    assert_only_workers_import(pipeline_with(f"--extra_package={wheel}"), "extra")


def test_setup_file(pipeline_with, tmp_path):
    (tmp_path / "workflow.py").write_text("NAME = 'workflow'\n")
    setup = tmp_path / "setup.py"
    setup.write_text(
        "import setuptools\n"
        "setuptools.setup(name='workflow', version='1.0', py_modules=['workflow'])\n"
    )
    assert_only_workers_import(pipeline_with(f"--setup_file={setup}"), "workflow")


def test_a_requirement_that_cannot_be_met_fails_the_job(sponge, tmp_path, capfd):
    requirements = tmp_path / "requirements.txt"
    requirements.write_text("absent==1.0\n")
    pipeline = sponge.pipeline(f"--requirements_file={requirements}", processes=True)
    pipeline | beam.Create([0]) | beam.Map(abs)
    with pytest.raises(JobError, match="before it connected") as raised:
        pipeline.run().wait_until_finish()
    assert "absent==1.0" in capfd.readouterr().err + str(raised.value)


@pytest.mark.parametrize(
    ("flags", "coder"),
    [
        (["--save_main_session"], "PointCoder"),
        (["--save_main_session", "--fresh_workers"], "PointCoder"),
        (["--fresh_workers"], "FastPrimitivesCoder"),
    ],
    ids=["forked", "fresh", "not saved"],
)
def test_save_main_session(script, flags, coder):
    output, _ = script.run(
        """
        class Point:
            pass

        class PointCoder(beam.coders.Coder):
            pass

        def report_coder(_):
            print(type(beam.coders.registry.get_coder(Point)).__name__)

        beam.coders.registry.register_coder(Point, PointCoder)
        with beam.Pipeline(options=options) as p:
            p | beam.Create([0]) | beam.Map(report_coder)
        """,
        "--sponge_slots=1",
        *flags,
    )
    assert output.split() == [coder]
