"""The registry of text edit operators. A new operator is one module here and one entry in `OPERATORS`."""

from bayesguard.threat.text.operators.base import TextEditOperator
from bayesguard.threat.text.operators.case import CaseChange
from bayesguard.threat.text.operators.deletion import WordDeletion
from bayesguard.threat.text.operators.digits import DigitSubstitution
from bayesguard.threat.text.operators.homoglyph import HomoglyphSubstitution
from bayesguard.threat.text.operators.insertion import WordInsertion
from bayesguard.threat.text.operators.invisible import InvisibleInsertion
from bayesguard.threat.text.operators.misspelling import Misspelling
from bayesguard.threat.text.operators.padding import Padding
from bayesguard.threat.text.operators.spacing import LetterSpacing
from bayesguard.threat.text.operators.synonym import SynonymReplacement

DELETION = WordDeletion()
INSERTION = WordInsertion()
PADDING = Padding()

# A script's edits are applied in this order, so each rewriting operator sees the result of the earlier ones.
OPERATORS: dict[str, TextEditOperator] = {
    operator.name: operator
    for operator in (
        SynonymReplacement(),
        Misspelling(),
        CaseChange(),
        DigitSubstitution(),
        HomoglyphSubstitution(),
        LetterSpacing(),
        InvisibleInsertion(),
        DELETION,
        INSERTION,
        PADDING,
    )
}
