"""What a stand-in knows of its rig: the cards and their memory, and its driver's orders.

Its cards imitate the list that ggml/src/ggml-sycl/dpct/helper.hpp gets from the GPU's runtime.
"""

import json
import os
import signal
import socket
import time

from .. import holdings

GIB = 1 << 30
MIB = 1 << 20
LIBRARY = os.path.abspath(os.path.join(__file__, "../../.."))
# Below this the kernel has to reclaim pages, and memory comes slowly however fast the simulation.
_SCARCE = 2 * GIB
_SCARCE_STEP, _SCARCE_PAUSE = 50 * MIB, 0.1


class Runtime:
    """Has as attributes the fields of Conditions (../driver.py), and the rest that it is told."""

    def __init__(self, starts_engine=True):
        vars(self).update(_tell_driver(b"start\n" if starts_engine else b"look\n"))

    def hang(self):
        _tell_driver(b"hang\n")
        signal.pause()

    def wait_time(self, seconds):
        """What is left, in this simulation, of a wait for loading, a prompt or llama-bench."""
        return seconds / self.wait_speedup

    def visible_cards(self, sycl=False):
        """Level Zero does not read the Vulkan backend's variable."""
        ignored = "GGML_VK_VISIBLE_DEVICES" if sycl else ""
        environ = {name: value for name, value in os.environ.items() if name != ignored}
        root = os.environ.get("CONTAINER_ROOT", self.root)
        chosen = holdings.visible_cards(root, environ)
        chosen = [card for card in chosen if not (sycl and card.is_nvidia)]
        if self.fault == "wrong_card":
            addresses = [card.address for card in chosen]
            return [c for c in holdings.visible_cards(root, {}) if c.address not in addresses]
        return [] if self.fault == "no_device" else chosen

    def allocate(self, card, vram=0, pinned=0, host=0):
        """Held until this process ends. False where the card has not that much."""
        if vram > card.free_vram():
            return False
        hold = holdings.Hold(card.node).set(vram=vram, host=host, busy=True)
        so_far = min(pinned, max(0, self.available - host - _SCARCE))
        hold.set(pinned=so_far)
        while so_far < pinned:
            time.sleep(_SCARCE_PAUSE)
            so_far = min(pinned, so_far + _SCARCE_STEP)
            hold.set(pinned=so_far)
        return True


def _tell_driver(word):
    folder = os.open(LIBRARY, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(f"/proc/self/fd/{folder}/driver.sock")
        os.close(folder)
        line.sendall(word)
        return json.load(line.makefile())


def describe(card):
    """As the runtimes name it, with its memory in MiB."""
    name = f"Intel(R) {card.product.replace('Arc', 'Arc(TM)')} Graphics"
    return card.product if card.is_nvidia else name, (card.vram or int(23.7 * GIB)) // MIB
