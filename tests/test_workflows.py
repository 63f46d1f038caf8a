import subprocess
import sys
from pathlib import Path

WORKFLOWS = Path(__file__).parents[1] / "workflows"


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, WORKFLOWS / script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_haxby_gives_the_known_least_squares_figures(data, tmp_path):
    assert "530 voxels: median 0.06535, maximum 0.60508" in run(
        "haxby_fit.py", data / "haxby", tmp_path
    )


def test_haxby_held_out_score_keeps_up_with_himalaya(data):
    ours, theirs = (
        float(line.split()[-1]) for line in run("haxby_cv.py", data / "haxby").splitlines()
    )
    assert ours > theirs - 0.002
