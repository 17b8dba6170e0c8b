//! `rlx devices`: each backend, with what it runs on or why it is unavailable.

use anyhow::Result;
use rlx::{Device, DeviceStatus, Options};
use serde_json::{Value, json};

use crate::arguments::Devices;

fn as_json(DeviceStatus { device, available, detail }: &DeviceStatus) -> Value {
    json!({ "name": device.to_string(), "available": available, "detail": detail })
}

pub fn devices(arguments: &Devices) -> Result<String> {
    let options = Options { device: Device::Remote, ..Options::from_environment() };
    let statuses = rlx::devices(&arguments.workers.added_to(options)?);
    if arguments.json {
        return Ok(format!("{}\n", statuses.iter().map(as_json).collect::<Value>()));
    }
    let line = |DeviceStatus { device, available, detail }: &DeviceStatus| {
        let state = if *available { "available" } else { "unavailable" };
        format!("{device:<6}  {state:<11}  {detail}\n")
    };
    Ok(statuses.iter().map(line).collect())
}
