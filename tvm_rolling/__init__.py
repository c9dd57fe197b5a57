"""Rolling buffers, in-place reuse and one packed arena for Apache TVM."""

from .analysis.effects import call_effects
from .analysis.regions import domain_touched, domain_touched_access_map
from .arena import SymbolTable, pack
from .compare import compare
from .errors import RollingError
from .ir.functor import IRFunctor
from .transform.fuse_model import FuseModel
from .transform.inject_rolling_buffer import InjectRollingBuffer
from .pipeline import Optimize, config
from .report import report
