"""Runs the Gateway, the Scheduler and the analysis tasks on Ray. Nothing else imports Ray.

Start at `shells.py`. `runtime.py` starts Ray itself.
"""

import gc

# The default settings collect often during the imports that follow, and with thousands of streams
# alive they pause for long.
gc.set_threshold(20_000, 20, 50)
