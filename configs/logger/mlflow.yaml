name: mlflow
