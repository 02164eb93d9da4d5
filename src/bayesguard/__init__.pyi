# The public API. Type checkers read this file, and `__init__.py` imports these names on first use.

from .attacks.api import attack as attack
from .attacks.hclu import hclu as hclu
from .attacks.result import AttackResult as AttackResult
from .defences.abacra.classifier import ABACRAClassifier as ABACRAClassifier
from .defences.acra import ACRAClassifier as ACRAClassifier
from .defences.neural.ara import ARAClassifier as ARAClassifier
from .defences.neural.bayesian import BayesianNetwork as BayesianNetwork
from .defences.neural.objective import Objective as Objective
from .defences.protected import ProtectedClassifier as ProtectedClassifier
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.report import Report as Report
from .evaluation.sensitivity import sensitivity as sensitivity
from .io.datasets import load_dataset as load_dataset
from .io.threat_file import read_threat as read_threat
from .io.threat_file import write_threat as write_threat
from .models.deployed import Deployed as Deployed
from .models.neural.gp import GPClassifier as GPClassifier
from .persistence.store import load as load
from .persistence.store import save as save
from .simulation.api import simulate as simulate
from .simulation.attacker import Attacker as Attacker
from .simulation.langevin import Langevin as Langevin
from .threat.spec import Change as Change
from .threat.spec import Threat as Threat
from .utils.progress import show_progress as show_progress

__version__: str
