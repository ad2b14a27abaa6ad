# The sample shop. The web server and the worker run from this one image.
FROM python:3.13-slim

# What WeasyPrint needs, with the same fonts as scripts/setup: a name may be in any script.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        libpangoft2-1.0-0 libharfbuzz-subset0 fontconfig \
        fonts-dejavu-core fonts-noto-core fonts-noto-cjk fonts-noto-color-emoji \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /srv
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY flask_queueing flask_queueing
RUN pip install --no-cache-dir --constraint constraints.txt ".[postgresql,prometheus,sample]" gunicorn
COPY sample_app sample_app

RUN useradd --create-home shop
USER shop
ENV FLASK_APP=sample_app PYTHONUNBUFFERED=1
CMD ["gunicorn", "--bind=0.0.0.0:8000", "--workers=2", "--threads=4", "sample_app:create_app()"]
