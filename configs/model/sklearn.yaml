# Any estimator with scikit-learn's interface: give model.classifier= or model.regressor=.
name: sklearn
