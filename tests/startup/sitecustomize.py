"""`make test` puts this on the path of every Python that it starts, of which there are dozens.

The cycle collector otherwise takes half the time of importing torch and scikit-learn and exiting.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
