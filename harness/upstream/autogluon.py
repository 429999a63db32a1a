"""AutoGluon's feature generator, which tabarena's runner puts before every model."""

import logging
import warnings

import pandas as pd


def special_type(text: pd.Series) -> str | None:
    """What AutoGluon takes a column of text for, unless that is labels."""
    from autogluon.common.features import infer_types

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if infer_types.check_if_datetime_as_object_feature(text):
            return "dates"
    return "free text" if infer_types.check_if_nlp_feature(text) else None


def generate_features(table: pd.DataFrame) -> pd.DataFrame:
    from autogluon.features import AutoMLPipelineFeatureGenerator

    logging.getLogger("autogluon").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made = AutoMLPipelineFeatureGenerator(verbosity=0).fit_transform(table)
    return made.drop(columns="__dummy__", errors="ignore")  # What it gives in place of none.
