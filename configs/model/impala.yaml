id: impala
