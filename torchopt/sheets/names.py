"""What the name of a column says about it."""

import re

from torchopt.formats.text import words_of

PREDICTED = "predicted "  # starts the names of the columns that `suggest` adds

_UNIT = re.compile(r"[(\[].*[)\]]|%|°\w")
_TAG = r"no|n|nr|num|number|#|id|name|code|label|type"
_RUN = r"run|trial|exp|expt|experiment|evaluation|entry|row|std|versuch|essai|ensayo"
_NUMBERING = re.compile(
    rf"({_RUN})( ?({_TAG}|order))?|(sample|test|batch|lot|serial|reaction|rxn|vial|s) ?({_TAG})"
    r"|#|no|nr|id|uuid|barcode|idx|index|unnamed.*"
)
_REMARK = re.compile(
    r"(.* )?(notes?|comments?|remarks?|bemerkung(en)?|date|datetime|timestamp|datum|fecha)|date .*"
    rf"|(replicate|rep|notebook|eln)( ?({_TAG}|page|ref))?"
    r"|description|observations?|operator|chemist|analyst|initials|status|error"
)
_GROUPING = re.compile(
    rf"(.* )?(batch|block|lot|plate|well|vial|day|week|month|year|round|iteration|order|sample|test"
    rf"|series|repeat|page|ref|user|seed|{_RUN}|no|nr|#|id|name|code|label|index)"
)
_RESULT = re.compile(
    r"yields?|conv|conversion|selectivity|purity|impurit(y|ies)|byproducts?|product|assay|recovery"
    r"|ee|dr|ton|tof|sty|pdi|titer|titre|area|efficiency|viscosity|hardness|tensile|modulus"
    r"|cost|price|score|loss|accuracy|auc|rmse|runtime|ausbeute|umsatz|reinheit|rendement"
    r"|results?|response|outcome|output|measured|observed|actual|final|isolated|hplc|gc|lcms|nmr"
    r"|sd|std|stdev|sem|rsd|variance|deviation|uncertainty|err|error|mean|average|avg"
    r"|failed|success|valid|excluded?|outlier"
)
_SETTING = re.compile(
    r"temp|temperature|time|pressure|ph|conc|concentration|equiv|equivalents|eq|loading|ratio|dose"
    r"|flow|rate|speed|rpm|stirring|residence|reaction|solvent|cosolvent|catalyst|cat|ligand|base"
    r"|acid|reagent|additive|substrate|oxidant|reductant|metal|salt|buffer|smiles"
    r"|[tphcm]|min|mol"  # symbols and units, as in T, pH and time_min
)


def _plain(name: str) -> str:
    return " ".join(words_of(_UNIT.sub(" ", name)))


def has_unit(name: str) -> bool:
    return bool(_UNIT.search(name))


def is_numbering(name: str) -> bool:
    """Run, Entry, Sample ID. With a unit, ID is an inner diameter."""
    return bool(_NUMBERING.fullmatch(_plain(name))) and not has_unit(name) and name != "NO"


def is_remark(name: str) -> bool:
    """Notes, Date, Operator, Replicate."""
    return bool(_REMARK.fullmatch(_plain(name))) and not (has_unit(name) and " " in _plain(name))


def is_grouping(name: str) -> bool:
    """Batch, Plate, Day: usually bookkeeping, but sometimes chosen."""
    return bool(_GROUPING.fullmatch(_plain(name))) and not has_unit(name)


def is_result(name: str, outcomes: list[str]) -> bool:
    """Conversion, Purity, or a variation on an outcome's name, such as Strength 2."""
    words, *named = ({*re.findall(r"[^\d ]+", _plain(text))} for text in [name, *outcomes])
    is_variation = any(o == words or (o < words and len("".join(o)) > 2) for o in named if o)
    return any(map(_RESULT.fullmatch, words)) or (is_variation and not is_setting(name))


def is_setting(name: str) -> bool:
    """Temperature, Catalyst loading, Ligand ID: what an experimenter chooses."""
    words = re.sub(rf" ({_TAG}|\d)$", "", _plain(name)).split()
    return bool(words) and all(map(_SETTING.fullmatch, words))


def is_code(name: str) -> bool:
    """Ligand ID, Method: numbers there name things, and nothing lies between them."""
    pattern = r"(.* )?(id|code|type|batch|lot|ligand|substrate|method|supplier)|(.+) (no|nr|#)"
    return bool(re.fullmatch(pattern, _plain(name))) and not has_unit(name)
