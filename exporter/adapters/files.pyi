from adapters.files import *  # noqa: F403
from adapters.files import folders as folders
