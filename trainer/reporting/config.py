"""The schema of a params section."""

from trainer.core.params import Section


class ReportParams(Section):
    pass
