//! `rlx devices`: each backend, with what it runs on or why it is unavailable.

use rlx::DeviceStatus;
use serde_json::{Value, json};

use crate::arguments::Devices;

pub fn devices(arguments: &Devices) -> String {
    let statuses = rlx::devices(&rlx::Options::from_environment());
    if arguments.json {
        let object = |DeviceStatus { device, available, detail }: &DeviceStatus| json!({ "name": device.to_string(), "available": available, "detail": detail });
        return format!("{}\n", statuses.iter().map(object).collect::<Value>());
    }
    let line = |DeviceStatus { device, available, detail }: &DeviceStatus| {
        let state = if *available { "available" } else { "unavailable" };
        format!("{device:<6}  {state:<11}  {detail}\n")
    };
    statuses.iter().map(line).collect()
}
