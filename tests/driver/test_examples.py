import re
import subprocess
import sys
from pathlib import Path

from support import need_program

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_digits_example_learns_and_links_into_c(tmp_path):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "digits.py"], cwd=tmp_path, text=True)
    assert int(re.search(r"reads (\d+) of 500", printed)[1]) >= 480
    build = tmp_path / "build/digits"
    link = [EXAMPLES / "digits.c", "-I", build, build / "libdigits.a", "-lm", "-lpthread", "-o", tmp_path / "read"]
    subprocess.run([need_program("cc"), *link], check=True)
    assert subprocess.check_output([tmp_path / "read"], input=(build / "seven.raw").read_bytes()) == b"7\n"
