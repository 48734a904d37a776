"""The fork server's imports, which its workers inherit. No other process may import this."""

import gc
import os

from churnviz.workers import SINGLE_THREAD_ENV

# A process must have one thread when it forks, and pyarrow's jemalloc would start another.
os.environ.update(SINGLE_THREAD_ENV, JE_ARROW_MALLOC_CONF="background_thread:false")
# Modules live for ever. Collections would only traverse them, and copy their pages in each worker.
gc.disable()
os.register_at_fork(before=gc.freeze, after_in_child=gc.enable)
