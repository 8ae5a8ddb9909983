//! Skills as tools for agents, and MCP servers as sources.

mod agents;
mod mcp_runner;
mod peers;
pub mod readers;
