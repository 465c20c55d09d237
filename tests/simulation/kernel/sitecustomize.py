"""Python imports this at start-up in every process that has `Machine.env()` as its environment.

It imitates nothing itself: it hands open(2) and ioctl(2) to the simulated kernel in answers.py.
A trial's process also gets the clock of trial_clock.py.
"""

import fcntl
import os
import sys

_ROOT = os.environ.get("ARCFLEET_SYSROOT", "")
_open, _ioctl = os.open, fcntl.ioctl
_kernels = []


def _kernel():
    """Loaded at the first reading, so that other programs start as fast as ever."""
    if not _kernels:
        from importlib.util import module_from_spec, spec_from_file_location

        here = os.path.dirname(__file__)
        for name, file in (("holdings", "../holdings.py"), ("answers", "answers.py")):
            spec = spec_from_file_location(f"tests.simulation.{name}", f"{here}/{file}")
            module = module_from_spec(spec)
            spec.loader.exec_module(module)
            sys.modules.setdefault(spec.name, module)
        _kernels.append(module.Kernel(_ROOT, _open, _ioctl))
    return _kernels[0]


def _open_simulated(path, *arguments, **options):
    simulated = str(path).startswith((_ROOT, "/proc/"))
    return (_kernel().open if simulated else _open)(path, *arguments, **options)


if os.path.exists(f"{_ROOT}/state.json"):
    os.open = _open_simulated
    fcntl.ioctl = lambda *arguments: (_kernel().ioctl if _kernels else _ioctl)(*arguments)
if "arcfleet_agent.trial" in sys.orig_argv:
    import trial_clock

    trial_clock.follow_streams()
    if _ROOT:
        trial_clock.skip_hangs(_ROOT)
