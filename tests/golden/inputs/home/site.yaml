currency: EUR
price: {core_hour: 0.05, gpu_hour: 2}
