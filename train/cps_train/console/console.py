"""The console's parts, put together."""

from pathlib import Path

from cps_train.console.database import Database
from cps_train.console.gateways import Gateways
from cps_train.console.notifications import Notifier
from cps_train.console.orders import Orders
from cps_train.console.settings import Settings
from cps_train.console.subscriber import Subscriber
from cps_train.console.teaching import Teacher


class Console:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = database = Database(Path(settings.database))
        with database.transaction() as db:
            self.gateways = Gateways(db)
        self.notifier = Notifier(settings, database)
        self.teacher = Teacher(Path(settings.run), database) if settings.run else None
        self.orders = Orders(Path(settings.key), settings, database) if settings.key else None
        self.subscriber = Subscriber(settings, database, self.gateways, self.notifier.queue)
