//! Hermon's bit layouts, for the driver and for the device model.
