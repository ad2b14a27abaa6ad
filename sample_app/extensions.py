from flask_mail import Mail
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect
from sqlalchemy.orm import DeclarativeBase

from flask_queueing import Queueing
from flask_queueing.errors import StoreUnavailable


class Model(DeclarativeBase):
    pass


db = SQLAlchemy(model_class=Model)
queue = Queueing(db=db)
mail = Mail()
csrf = CSRFProtect()


def queue_is_reachable() -> bool:
    try:
        queue.find("0")  # Any look-up shows whether the store answers.
    except StoreUnavailable:
        return False
    return True
