import os

# Before torch is imported. The test processes fill the cores already, and a second thread in each
# would wait for a core at every product. The fixtures `backend` and `device` bring threads back.
os.environ.setdefault("OMP_NUM_THREADS", "1")
