"""Runs Scrublet with its defaults, in its own environment: scrublet_peer.py COUNTS.npz RESULT.npz"""

import sys

import numpy as np
import scrublet
from scipy import sparse

scores, calls = scrublet.Scrublet(sparse.load_npz(sys.argv[1])).scrub_doublets(verbose=False)
np.savez(sys.argv[2], scores=scores, calls=np.zeros(len(scores), bool) if calls is None else calls)
