import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tacitflow.utils.threads import SPINS

GNU_OPENMP = sorted(Path(torch.__file__).parent.glob("lib/libgomp*"))


@pytest.mark.skipif(not GNU_OPENMP, reason="needs a torch that brings GNU OpenMP")
@pytest.mark.parametrize(
    ("own", "spins"), [({}, SPINS), ({"GOMP_SPINCOUNT": "77"}, 77), ({"OMP_WAIT_POLICY": "passive"}, 0)]
)
def test_torchs_threads_spin_briefly_unless_the_user_has_chosen(own, spins):
    others = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    code = f"import ctypes, sys, tacitflow; assert 'torch' not in sys.modules; ctypes.CDLL({str(GNU_OPENMP[0])!r})"
    environment = others | own | {"OMP_DISPLAY_ENV": "verbose"}
    shown = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert re.findall(r"GOMP_SPINCOUNT = '(\d+)'", shown.stderr) == [str(spins)]
