# TabICLv2, as structured-data-models implements it.
name: tabiclv2
