//! The images that a model accepts.

use ara_proto::command::file::ReadResult;
use ara_proto::limits;
use base64::prelude::{BASE64_STANDARD, Engine};
use imagesize::ImageType;
use serde::{Deserialize, Serialize};

/// The limits that model providers set on one image.
pub const MAX_IMAGE_BYTES: u64 = 3 * limits::MIB as u64;
const MAX_IMAGE_SIDE_PIXELS: usize = 8000;

/// An image for a model. Its JSON is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    pub fn to_data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

/// Returns the media type of `file`, if it is an image that a model accepts.
pub fn detect_image_type(file: &ReadResult) -> Option<&'static str> {
    if file.size > MAX_IMAGE_BYTES {
        return None;
    }
    let header = BASE64_STANDARD.decode(file.base64.as_ref()?).ok()?;
    let size = imagesize::blob_size(&header).ok()?;
    if !(1..=MAX_IMAGE_SIDE_PIXELS).contains(&size.width.max(size.height)) {
        return None;
    }
    match imagesize::image_type(&header).ok()? {
        ImageType::Gif => Some("image/gif"),
        ImageType::Jpeg => Some("image/jpeg"),
        ImageType::Png => Some("image/png"),
        ImageType::Webp => Some("image/webp"),
        _ => None,
    }
}
