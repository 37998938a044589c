"""The spec: wiring written out. manifests/spec.schema.json is generated from these types.

Each kind of entry lowers itself to the IR. `document.py` finds them all, so a new one needs no listing.
"""

from .arithmetic import *
from .arranging import *
from .constants import *
from .document import *
from .entry import *
from .layers import *
from .logic import *
from .norms import *
from .products import *
from .recurrent import *
from .resizing import *
from .windows import *
