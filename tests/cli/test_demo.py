import subprocess
import sys
from pathlib import Path


def test_the_demo_checks_its_result_and_ends_with_no_java():
    demo = Path(__file__).parents[2] / "examples/demo.py"
    done = subprocess.run([sys.executable, demo], env={"PATH": ""}, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "all 5000 orders were booked once" in done.stdout
