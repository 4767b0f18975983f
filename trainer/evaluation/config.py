"""The schema of a params section."""

from trainer.core.params import Section


class EvaluateParams(Section):
    pass
