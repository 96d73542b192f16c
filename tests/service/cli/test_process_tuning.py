import subprocess
import sys

PROGRAM = """
import gc, sys
from service.cli.process_tuning import configure_single_pass
interval = sys.getswitchinterval()
with configure_single_pass():
    import numpy, scipy.special
    print("numpy.testing._private.utils" in sys.modules)
    numpy.testing.assert_equal(scipy.special.ndtr(0), 0.5)
    print("numpy.testing._private.utils" in sys.modules)
print(gc.isenabled(), abs(sys.getswitchinterval() - interval) < 1e-5)
"""


def test_a_deferred_module_loads_on_first_use_and_settings_are_restored():
    command = [sys.executable, "-c", PROGRAM]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.split() == ["False", "True", "True", "True"]
