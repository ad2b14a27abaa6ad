from flask_mail import Mail
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect
from sqlalchemy.orm import DeclarativeBase

from flask_queueing import Queueing


class Model(DeclarativeBase):
    pass


db = SQLAlchemy(model_class=Model)
queue = Queueing(db=db)
mail = Mail()
csrf = CSRFProtect()
