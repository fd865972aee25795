//! One run of a Lua script.

use std::rc::Rc;

use super::resp::{put_array, put_bulk};
use super::slot_of;

/// Cheap to clone.
#[derive(Clone)]
pub struct Script(Rc<(String, String)>);

impl Script {
    pub fn new(source: impl Into<String>) -> Self {
        let source = source.into();
        let sha = sha1_smol::Sha1::from(&source).digest().to_string();
        Self(Rc::new((source, sha)))
    }
}

/// It may reach Redis twice, so the script must make a repeat harmless.
pub struct Command {
    script: Script,
    pub(super) slot: u16,
    /// The number of keys, the keys and the arguments, encoded.
    operands: Vec<u8>,
    operand_count: usize,
    reply_size: usize,
}

impl Command {
    /// The first key chooses the shard.
    pub fn new(script: &Script, keys: &[impl AsRef<[u8]>], arguments: &[&[u8]]) -> Self {
        let mut operands = Vec::with_capacity(
            keys.len() * 48 + arguments.iter().map(|argument| argument.len() + 24).sum::<usize>(),
        );
        put_bulk(&mut operands, itoa::Buffer::new().format(keys.len()).as_bytes());
        keys.iter()
            .map(AsRef::as_ref)
            .chain(arguments.iter().copied())
            .for_each(|operand| put_bulk(&mut operands, operand));
        let slot = keys.first().map_or(0, |key| slot_of(key.as_ref()));
        Self {
            script: script.clone(),
            slot,
            operands,
            operand_count: 1 + keys.len() + arguments.len(),
            reply_size: 0,
        }
    }

    /// Says that the reply may be large, so that few such commands share a batch.
    pub fn expecting_bytes(self, reply_size: usize) -> Self {
        Self { reply_size, ..self }
    }

    pub(super) fn size(&self) -> usize {
        self.operands.len() + self.reply_size
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>, with_source: bool) {
        let (source, sha) = &*self.script.0;
        let (verb, script) = if with_source { ("EVAL", source) } else { ("EVALSHA", sha) };
        put_array(out, 2 + self.operand_count);
        put_bulk(out, verb.as_bytes());
        put_bulk(out, script.as_bytes());
        out.extend_from_slice(&self.operands);
    }
}
