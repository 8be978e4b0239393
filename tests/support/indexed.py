"""An indexed job that needs no runtime."""

from graphkey import plugin
from graphkey._base.settings import Settings
from graphkey._core.process import ProcessCache
from graphkey._core.start import start


class Rounding(plugin.IndexedJob):
    """Its entry serves every number with the same tens, which only a build works out."""

    def __init__(self, number, option="plain"):
        self.number, self.option = number, option
        self.subject = plugin.Subject("rounding", "test")

    def cheap_key(self):
        return plugin.Key({"function": "round", "option text": self.option}, {"name": "rounding"})

    def why_not(self, conditions):
        holds = conditions["from"] <= self.number < conditions["from"] + 10
        return None if holds else plugin.Reason("range", "it has other tens")

    def build(self, draft):
        rounded = self.number // 10 * 10
        (draft.folder / "n").write_text(str(rounded))
        return rounded, {"from": rounded}

    def load(self, entry):
        with open(entry.file("n")) as file:
            return int(file.read())


def rounded(number, option="plain", **settings):
    """The outcome's name and its value, once any upload is done."""
    cache = ProcessCache.of(Settings.load(**settings))
    outcome = start(Rounding(number, option), lambda failure: None, cache)
    cache.transfers.finish()
    return outcome.name, outcome.value
