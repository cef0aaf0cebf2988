"""Feeding messages by hand, with a clock that the test moves."""

import math
import tempfile
from pathlib import Path

import msgspec

from cps_edge.input.assembler import Assembler, Wanted
from cps_edge.input.log import log_line
from cps_edge.input.settings import InputSettings
from cps_edge.pipeline import Pipeline
from cps_train.plan.draw import draw_plan, heard
from tests.edge.input.decoding import NOW, message

START = NOW


class Sender:
    def __init__(self, **settings):
        self.settings = msgspec.convert(settings, InputSettings)
        self.now, self.messages = float(START), []

    def send(self, topic, payload, *, after=0.001, retained=False):
        self.now += after
        self.messages.append(message(topic, payload, self.now, retained=retained))
        self.messages[-1].monotonic = self.now

    def write(self, path, first=None):
        path.write_bytes(b"".join(map(log_line, self.messages[:first])))
        return path


class Planned(Sender):
    """Keeps the messages as a log, and then reads them by the plan that `fit` would draw from it."""

    def rows(self, planned_from=None):
        """`planned_from` is the number of messages in the log, if the others come later."""
        with tempfile.TemporaryDirectory() as folder:
            self.drawn = draw_plan([self.write(Path(folder, "site.jsonl"), planned_from)], self.settings)
        plan = self.drawn.plan
        fields = frozenset(name for route in plan.routes for name in route.fields)
        assembler = Assembler(InputSettings(), plan, Wanted([fields]))
        self.out = assembler.assemble(heard(self.messages, plan.filters), math.inf)
        return shown(self.out)


class Feeder(Sender):
    """A gateway's pipeline. The models of tests/models.py have no plan, so the fixed rules serve them."""

    def __init__(self, model, **settings):
        super().__init__(**settings)
        self.pipeline = Pipeline(self.settings, model)
        self.pipeline.strict = True
        self.assembler = self.pipeline.assembler
        self.decoder = self.assembler.intake.decoder
        self.out, self.results = [], []

    def send(self, topic, payload, **options):
        """The records that this message alone yields."""
        super().send(topic, payload, **options)
        return self.take([self.messages.pop()])

    def wait(self, seconds):
        self.now += seconds
        return self.take([], self.now)

    def recall(self, birth):
        self.assembler.add_all(self.assembler.intake.recall(birth))

    def rows(self):
        """The values of every record so far, open rows included, or why it could not be made."""
        self.take([], math.inf)
        return shown(self.out)

    def answers(self):
        """Every verdict and rejection so far, open rows included."""
        self.rows()
        return [each.answer for each in self.results]

    def alerts(self):
        return [alert for each in self.results for alert in each.alerts]

    def counters(self):
        return {**self.assembler.counts, **self.pipeline.counts, **self.decoder.counters()}

    def take(self, messages, until=-math.inf):
        results = self.pipeline.process(messages, until)
        records = [each.record for each in results]
        self.results += results
        self.out += records
        return records


def shown(records):
    return [each.error or each.values for each in records]
