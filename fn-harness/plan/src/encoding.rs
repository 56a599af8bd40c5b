//! Lets serde carry the protocol buffers in a plan, as their bytes.

pub(crate) mod message {
    use prost::Message;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(message: &impl Message, serializer: S) -> Result<S::Ok, S::Error> {
        message.encode_to_vec().serialize(serializer)
    }

    pub fn deserialize<'a, M: Message + Default, D: Deserializer<'a>>(deserializer: D) -> Result<M, D::Error> {
        M::decode(&*Vec::<u8>::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

pub(crate) mod messages {
    use prost::Message;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(messages: &[impl Message], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(messages.iter().map(Message::encode_to_vec))
    }

    pub fn deserialize<'a, M: Message + Default, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<M>, D::Error> {
        let encoded = Vec::<Vec<u8>>::deserialize(deserializer)?;
        encoded.iter().map(|bytes| M::decode(&**bytes).map_err(D::Error::custom)).collect()
    }
}
