"""`python -m ais_bench`. test_programs.py runs this file, among the models."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from ais_bench.infer.cli import main
from ais_bench.infer.interface import InferSession

import ge

IMAGES = np.random.default_rng(0).random((3, 1, 1, 8, 8), np.float32)
WANTED = ge.load("batch.om").run({"images": IMAGES[:, 0]})["probabilities"]


@pytest.fixture
def bench(tmp_path, capsys, monkeypatch):
    """Gives what the command printed. `@` stands for the test's folder."""
    monkeypatch.setattr(InferSession, "finalize", lambda: None)  # the next test needs AscendCL
    (tmp_path / "in").mkdir()
    for index, image in enumerate(IMAGES):
        image.tofile(tmp_path / f"in/i{index}.bin")
    (tmp_path / "in/._i0.bin").write_text("resource fork")

    def run(line, status=0):
        words = f"--output @ --output_dirname out {line}".replace("@", str(tmp_path)).split()
        assert main(words) == status, capsys.readouterr().err
        return "".join(capsys.readouterr())

    return run


def test_as_a_program_without_input(tmp_path):
    flags = f"--model digits.om --loop 3 --output {tmp_path} --pure_data_type random".split()
    done = subprocess.run(
        [sys.executable, "-m", "ais_bench", *flags], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    line = r"NPU_compute_time \(ms\): min = .*, mean = (.*), median = .*, percentile\(99%\) = "
    (report,) = tmp_path.glob("*_summary.json")
    summary = json.loads(report.read_text())
    assert float(re.search(line, done.stdout)[1]) == summary["NPU_compute_time"]["mean"]
    assert summary["throughput"] == 1000 / summary["NPU_compute_time"]["mean"]
    assert len(summary["npu_compute_time_list"]) == 3
    result = tmp_path / report.name.removesuffix("_summary.json") / "pure_infer_data_0.bin"
    assert np.fromfile(result, np.float32).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("flags", "suffix", "read"),
    [
        ("--model digits.om --input @/in/", "bin", lambda path: np.fromfile(path, np.float32)),
        ("--model=batch.om --input=@/in --dymBatch 2 --outfmt NPY --debug true", "npy", np.load),
        (
            "--model digits.om --input @/in/i0.bin,@/in/i1.bin,@/in/i2.bin, --outfmt TXT",
            "txt",
            np.loadtxt,
        ),
    ],
)
def test_each_file_gets_its_result(bench, tmp_path, flags, suffix, read):
    bench(flags)
    paths = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in paths] == [f"i{index}_0.{suffix}" for index in range(3)]
    np.testing.assert_allclose([read(path).ravel() for path in paths], WANTED, atol=2e-6)
    listing = json.loads((tmp_path / "out_summary.json").read_text())["filesinfo"]
    assert listing["2"] == {"infiles": [f"{tmp_path}/in/i2.bin"], "outfiles": [str(paths[2])]}


@pytest.mark.parametrize(
    "flags",
    [
        "--model dims.om --dymDims x:1,3;z:1,2",
        "--model dims.om --auto_set_dymdims_mode 1",
        "--model ranges.om --dymShape z:1,2;x:1,3 --outputSize 100",
        "--model ranges.om --auto_set_dymshape_mode 1",
    ],
)
def test_dynamic_shapes(bench, tmp_path, flags):
    np.save(tmp_path / "x.npy", np.array([[1, 2, 3]], ">f4"))
    np.save(tmp_path / "z.npy", np.float32([[4, 5]]))
    bench(f"{flags} --input @/x.npy,@/z.npy --outfmt npy")
    assert np.load(tmp_path / "out/x_0.npy").tolist() == [[1, 2, 3, 4, 5]]


def test_an_image_gear(bench, tmp_path):
    bench("--model hw.om --dymHW 6,8 --outfmt NPY")
    assert np.load(tmp_path / "out/pure_infer_data_0.npy").shape == (1, 3, 6, 8)


def test_a_dump_and_a_profile(bench, tmp_path):
    bench("--model digits.om --input @/in/i1.bin --dump 1 --dump_npy 1")
    (dumped,) = tmp_path.glob("dump/*/0/*.probabilities.npy")
    np.testing.assert_allclose(np.load(dumped)[0], WANTED[1], atol=1e-6)
    bench("--model nv12.om --profiler 1")
    (trace,) = tmp_path.glob("profiler/PROF_*/mindstudio_profiler_output/msprof_*.json")
    assert json.loads(trace.read_text())["traceEvents"]
    (tmp_path / "acl.json").write_text(json.dumps({"dump": {"dump_path": f"{tmp_path}/other"}}))
    bench("--model digits.om --acl_json_path @/acl.json")
    assert list(tmp_path.glob("other/*/0/*.npy"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model absent.om", "absent.om"),
        ("--model batch.om", "--dymBatch"),
        ("--model batch.om --dymBatch 3", "is no gear"),
        ("--model hw.om --dymHW 6", "not a height and a width"),
        ("--model hw.om --dymHW 2,4 --input @/in", "it has 256 bytes"),
        ("--model ranges.om --dymShape y:1,2", 'no input "y"'),
        ("--model ranges.om --dymShape x:1,2", "has no size"),
        ("--model step.om --input @/in", "2 inputs, but 1 folders"),
        ("--model digits.om --input @/none.bin", "No such file"),
        ("--model digits.om --input @/in --auto_set_dymshape_mode 1", "not a .npy file"),
        ("--model digits.om --dump 1 --profiler 1", "exclude each other"),
        ("--model digits.om --loop 0", "positive"),
    ],
)
def test_mistakes_are_named(bench, flags, message):
    assert message in bench(flags, status=2)
